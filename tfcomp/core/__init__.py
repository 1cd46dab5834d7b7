"""What every task shares: tables, labels, folds, metrics, settings and the run folder."""
