"""The last line of a test's program that has a Gloo process group.

A Gloo thread needs the GIL to free the tensors of a finished collective. If Python has begun to finalize by
then, the process aborts with "terminate called without an active exception". `destroy_process_group` does not
end those threads while a model or an engine holds the group. So the program runs its exit handlers, the
probe's among them, and exits without finalizing.
"""

END_RANK = "import atexit, os, sys; atexit._run_exitfuncs(); sys.stdout.flush(); os._exit(0)\n"
