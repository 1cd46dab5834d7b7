"""The steps that every task goes through, each written once."""
