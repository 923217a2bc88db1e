"""Trees of files on their way to and from the server, for users and workers alike.

    manifest    the format: entries in packs, whose bytes are cut into pieces named by their hash
    transfer    turns files into pieces and pieces into files, over a `remote`
    folder      reads and writes below a folder without ever following a link
    selection   finds a job's files, using inputs and ignores
    upload      sends them, using digests
    artifacts   reads what an attempt left
    globs       patterns for paths

`selection` and `upload` load pathspec, so they are imported only when there are inputs to send.
"""
