# Fit grf's causal forest with its defaults, for effects.py.
# data_directory has train.csv (outcome, arm, covariates) and test.csv.
arguments <- commandArgs(trailingOnly = TRUE)
read_matrix <- function(name) {
  unname(as.matrix(read.csv(file.path(arguments[1], name), header = FALSE)))
}
train <- read_matrix("train.csv")
forest <- grf::causal_forest(
  train[, -(1:2)], train[, 1], train[, 2],
  W.hat = if (arguments[2] == "randomized") mean(train[, 2]),
  num.threads = 1, seed = 0, compute.oob.predictions = FALSE
)
result <- predict(
  forest, read_matrix("test.csv"), estimate.variance = TRUE, num.threads = 1
)
cat(result$predictions, result$variance.estimates)
