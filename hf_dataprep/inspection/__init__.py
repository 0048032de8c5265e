"""`inspect`: what a corpus or a result holds, as figures in the terminal and as a page of plots and rows."""
