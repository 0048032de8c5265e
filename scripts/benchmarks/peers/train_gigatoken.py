"""Usage: CORPUS SIZE OUT"""

import sys

import gigatoken

corpus, size, _ = sys.argv[1:]
gigatoken.train_bpe(gigatoken.JsonlFileSource([corpus]), int(size), [])
