"""Training sets: `pack`, its builder, its `.map` functions and the collator.

    options ──plan──▶ a template, a media layout and a plan
    rows ──codec──▶ sequences ──store──▶ ──splits──▶ which of them share a pack ──tables──▶ packs

`packer` runs the second line over a corpus.
"""
