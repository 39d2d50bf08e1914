"""The probe: the code that runs inside a user's program, and records or sets the rate of each update.

It needs only the standard library and the program's own torch: Python 3.9 and torch 2.1, or later. It imports
nothing else of lrexp, which may not be installed there. It talks to lrexp through the files named here.
"""

# The environment variable that names the folder of these files
VARIABLE = "LREXP_PROBE"

# Written by lrexp: what the probe is to do; the rate to set at each update, as doubles; and an empty file
# that lets a program go on after `--preview` has paused it
SETTINGS = "settings.json"
CURVE = "curve.bin"
RELEASE = "release"
# Only for a job: the paths of the program's own files, and those of them that its processes have read
SOURCES = "sources"
READ = "read"

# Written by each process that trains. Events are lines of JSON, and come before the rates that they concern.
EVENTS = ".events"
RATES = ".rates"
# An empty file, for a process that can no longer write an event
FAILED = ".failed"
# One group's rate at one update: the optimizer's number, how many of its groups follow, and the rate
RECORD = "<iid"

# An optimizer with fewer updates may only have been tried out, and yields to another of its size.
TRIAL_UPDATES = 10
