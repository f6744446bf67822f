"""The benchmark behind ``scripts/bench``.

measures/    one module for each kind of measurement
peers/       the programs that the worker is compared with
pipelines/   what the worker runs where the telegram pipeline cannot show a thing
lab, site    the servers, and a fresh installation on them for each run
traffic      telegrams to send; `events` is the same for pipelines of a team's own
page         the figures on the performance page
targets      what the figures must reach
verify       what each contestant's output must be
"""
