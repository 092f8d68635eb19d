"""One command per paper, which reruns its analyses and draws the counterpart of each figure."""
