"""One function for each thing that a user does. The command line and the Python API call these.

They print nothing, and report through a `progress.Reporter`. Their messages spell options with
`caller.flag`. Whatever needs torch is imported inside a function, so reading results stays quick.
"""

MAX_WORKERS = 1024
