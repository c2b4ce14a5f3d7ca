"""Land-cover maps: what `margent map` does, and `margent predict` on a scene."""
