"""Decision lists that minimize the regret under a Q-learner."""
