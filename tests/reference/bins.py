"""Best-fit decreasing, looking at every pack for every chat."""


def best_fit_fills(lengths, capacity):
    fills = []
    for length in sorted(lengths, reverse=True):
        if fitting := [fill for fill in fills if fill + length <= capacity]:
            fills[fills.index(max(fitting))] += length
        else:
            fills.append(length)
    return sorted(fills)
