"""JUnit XML, as test runners write it. Memory stays bounded whatever the size of a report.

text      turns a report's bytes into text
reader    turns that into cases
cases     what a case says: its name, outcome and time
sources   traces a case to the file that holds it
writer    merges cases into one report
"""
