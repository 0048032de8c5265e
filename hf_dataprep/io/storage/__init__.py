"""Where things are kept: locations, the guard against replacing what matters, locks and the atomic writer."""
