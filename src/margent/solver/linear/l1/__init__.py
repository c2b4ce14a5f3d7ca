"""The l1 penalty with the squared hinge loss, for one machine."""
