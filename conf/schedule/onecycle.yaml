# Up to the peak and down again, with momentum the other way.
defaults:
  - /lrexp/schedule/onecycle@_here_
