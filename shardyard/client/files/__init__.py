"""Trees of files on their way to and from the server, for users and workers alike.

    manifest    the format: entries in packs, whose bytes are cut into pieces named by their hash
    transfer    turns files into pieces and pieces into files, over a `remote`
    folder      reads and writes below a folder without ever following a link
    upload      sends a user's paths, using inputs, ignores and digests
    artifacts   reads what an attempt left
    globs       patterns for paths

Only `upload` loads pathspec, and it is imported when there are inputs to send.
"""
