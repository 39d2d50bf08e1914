# @package _global_
# A character-level GPT on seven of Shakespeare's plays, or on the file that task.path names.
defaults:
  - /lrexp/task/text@task

epochs: 3
