# Writes rate_data.csv (simulated) and rate_grf.csv, with grf 2.6.1.
# Run in this directory: Rscript rate_grf.R
set.seed(1)
n <- 203
x <- rnorm(n)
data <- data.frame(
  effect_score = round(1 + x + 2 * rnorm(n), 3),
  distinct = round(x, 6),
  tied = round(x),
  weight = round(0.2 + rexp(n), 3)
)
# With ties and weights, grf's AUTOC depends on the order of the tied rows.
data <- data[order(data$weight), ]
write.csv(data, "rate_data.csv", row.names = FALSE, quote = FALSE)

cases <- expand.grid(
  priority = c("distinct", "tied"), weighted = c(FALSE, TRUE),
  target = c("AUTOC", "QINI"), stringsAsFactors = FALSE
)
results <- lapply(seq_len(nrow(cases)), function(i) {
  case <- cases[i, ]
  rate <- grf::rank_average_treatment_effect.fit(
    data$effect_score, data[[case$priority]], case$target, q = c(0.1, 0.25, 0.5, 0.9, 1),
    R = 1000, sample.weights = if (case$weighted) data$weight
  )
  toc <- setNames(as.list(rate$TOC$estimate), paste0("toc_", rate$TOC$q))
  data.frame(case, estimate = rate$estimate, std_error = rate$std.err, toc)
})
write.csv(do.call(rbind, results), "rate_grf.csv", row.names = FALSE, quote = FALSE)
