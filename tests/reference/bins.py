"""Best-fit decreasing, looking at every pack for every sequence."""


def best_fit_fills(lengths, capacity):
    """The number of tokens in each pack, from the emptiest to the fullest."""
    fills = []
    for length in sorted(lengths, reverse=True):
        with_room = [fill for fill in fills if fill + length <= capacity]
        if with_room:
            fullest = fills.index(max(with_room))
            fills[fullest] += length
        else:
            fills.append(length)
    return sorted(fills)
