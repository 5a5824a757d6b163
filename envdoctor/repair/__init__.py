"""Plan, rehearse, apply and undo.

`plan` turns a failure into cures, each with a doubt, and `rehearse` tries the least doubtful first:

1. the pin that `check` or `explain` prints, and what is missing;
2. the release that the output asks for (`stated_versions`);
3. the nearest release in which the name came or went (`boundary`). Releases are read and not
   installed; the answer is yes, no or not known, and only no rules one out;
4. the series before, the release of the other side's day, later ones, and longer steps back;
5. with a command to verify: each other suspect alone, then all as of the project's day.

The searches act only through a `Testbed`, so that tests can run them on a table of versions.
"""
