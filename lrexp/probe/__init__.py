"""The code that runs inside a user's program. It imports nothing of lrexp."""
