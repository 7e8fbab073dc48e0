# Writes bart_dbarts.csv from bart_data.csv. Last run with dbarts 0.9-33.
library(dbarts)
set.seed(1)
data <- read.csv("bart_data.csv")
columns <- paste0("x", 0:5)
results <- lapply(split(data, data$problem), function(table) {
  train <- table[table$train == 1, ]
  test <- table[table$train == 0, ]
  fit <- bart(
    as.matrix(train[columns]), train$y, as.matrix(test[columns]),
    ntree = 200, nskip = 1000, ndpost = 30000, keepevery = 3, verbose = FALSE
  )
  draws <- fit$yhat.test
  outcomes <- draws + fit$sigma * rnorm(length(draws))
  get_quantile <- function(values, level) apply(values, 2, quantile, level)
  summary <- data.frame(
    mean = colMeans(draws),
    mean_low = get_quantile(draws, 0.05), mean_high = get_quantile(draws, 0.95),
    predictive_low = get_quantile(outcomes, 0.05),
    predictive_high = get_quantile(outcomes, 0.95),
    noise_std = mean(fit$sigma)
  )
  cbind(problem = test$problem, round(summary, 3))
})
write.csv(do.call(rbind, results), "bart_dbarts.csv", row.names = FALSE, quote = FALSE)
