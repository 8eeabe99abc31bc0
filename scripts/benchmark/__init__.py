"""Time streamising through every interface, and its peers, and print Markdown tables.

Requires Linux. Each case runs in a separate process. "Peak MB" is the peak resident memory of that
process, or of the timed command, including Python and the libraries; inputs are read from files in
chunks. "Longest pause" is the longest single call or event loop stall. The times of commands
include Python's startup.
"""
