"""Usage: CORPUS TARGET COUNT OUT"""

import sys

from data_selection import HashedNgramDSIR

if __name__ == "__main__":
    corpus, target, count, out = sys.argv[1:]
    dsir = HashedNgramDSIR([corpus], [target], f"{out}/cache")
    dsir.fit_importance_estimator(num_tokens_to_fit="all")
    dsir.compute_importance_weights()
    dsir.resample(f"{out}/picked", int(count))
