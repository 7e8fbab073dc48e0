# Simulates super_learner_data.csv, and writes the results of R's SuperLearner 2.0 to
# super_learner_results.csv. Run it in this directory; requires quadprog and nloptr.
suppressMessages(library(SuperLearner))
set.seed(1)
n <- 150
X <- round(data.frame(a = rnorm(n), b = rnorm(n), c = rnorm(n), d = rnorm(n)), 3)
signal <- with(X, 0.5 * a + 0.3 * b + 0.4 * c)
data <- cbind(
  X,
  number = round(2 + signal + rnorm(n), 3),
  class = rbinom(n, 1, plogis(1.3 * signal)),
  weight = round(runif(n, 0.5, 2), 2),
  fold = sample(rep(0:4, n / 5))
)
write.csv(data, "super_learner_data.csv", row.names = FALSE)

screen_first_two <- function(X, ...) names(X) %in% c("a", "b")
screen_last_two <- function(X, ...) names(X) %in% c("c", "d")
members <- list(
  c("SL.mean", "All"), c("SL.glm", "screen_first_two"),
  c("SL.glm", "screen_last_two"), c("SL.glm", "All")
)
cases <- rbind(
  expand.grid(outcome = "number", method = c("NNLS", "CC_LS"), weighted = c(FALSE, TRUE)),
  data.frame(
    outcome = "class", method = c("NNLS", "CC_LS", "CC_nloglik", "NNloglik"), weighted = FALSE
  )
)
results <- lapply(seq_len(nrow(cases)), function(k) {
  case <- cases[k, ]
  fit <- SuperLearner(
    data[[as.character(case$outcome)]], X,
    family = if (case$outcome == "class") binomial() else gaussian(),
    SL.library = members,
    method = paste0("method.", case$method),
    obsWeights = if (case$weighted) data$weight / mean(data$weight),
    cvControl = list(V = 5, validRows = split(seq_len(n), data$fold))
  )
  values <- c(weight = unname(fit$coef), risk = unname(fit$cvRisk), fitted = fit$SL.predict[1:3])
  cbind(case, t(signif(values, 10)))
})
write.csv(do.call(rbind, results), "super_learner_results.csv", row.names = FALSE)
