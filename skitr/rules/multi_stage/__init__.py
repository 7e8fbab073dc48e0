"""Dynamic treatment regimes, learned by backward induction."""
