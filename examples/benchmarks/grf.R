# Fit grf's multi-arm causal forest with its defaults, for peers.py.
# data_directory has trial.csv (outcome, arm, covariates), new.csv and propensities.csv.
data_directory <- commandArgs(trailingOnly = TRUE)[1]
read_matrix <- function(name) {
  as.matrix(read.csv(file.path(data_directory, name), header = FALSE))
}
trial <- read_matrix("trial.csv")
forest <- grf::multi_arm_causal_forest(
  unname(trial[, -(1:2)]), trial[, 1], factor(trial[, 2]),
  W.hat = c(read_matrix("propensities.csv")), num.threads = 1, seed = 0,
  compute.oob.predictions = FALSE
)
effects <- predict(forest, unname(read_matrix("new.csv")), num.threads = 1)$predictions
cat(max.col(cbind(0, effects[, , 1]), ties.method = "first") - 1)
