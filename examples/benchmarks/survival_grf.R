# Fit grf's causal survival forest with its defaults, on one thread.
# Usage: Rscript survival_grf.R train.csv test.csv horizon propensity
# train.csv has the columns time, event and arm, then the covariates.
# Prints the fit's CPU seconds, then the effect on the RMST of each test row.
arguments <- commandArgs(trailingOnly = TRUE)
train <- as.matrix(read.csv(arguments[1], header = FALSE))
test <- as.matrix(read.csv(arguments[2], header = FALSE))
invisible(loadNamespace("grf"))
seconds <- system.time(
  forest <- grf::causal_survival_forest(
    train[, -(1:3)], Y = train[, 1], W = train[, 3], D = train[, 2],
    W.hat = as.numeric(arguments[4]), horizon = as.numeric(arguments[3]),
    num.threads = 1, seed = 0
  )
)
cat(sum(seconds[1:2]), predict(forest, test, num.threads = 1)$predictions, sep = "\n")
