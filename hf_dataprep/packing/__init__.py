"""Training sets: `pack`, its builder and its `.map` functions."""
