"""From what a user typed to submitted requests.

options    the options that describe a job, for the command line and for jobs files alike
document   reads a file of YAML or JSON, with every value as it was typed
file       turns that into jobs
orders     finds their files, so that every mistake shows before anything is submitted
triggers   sends the files and submits, several at a time
"""
