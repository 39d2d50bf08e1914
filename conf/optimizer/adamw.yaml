# torch's AdamW, with torch's defaults.
defaults:
  - /lrexp/optimizer/adamw@_here_
