# Answer each input line, "file n_trees", with the one-sided p-value of
# test_calibration. The file has the outcome, the arm and the covariates. With several
# arms there is a forest for each against arm 0, and Bonferroni's adjustment.
input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  request <- strsplit(line, " ")[[1]]
  table <- unname(as.matrix(read.csv(request[1], header = FALSE)))
  p_values <- sapply(seq_len(max(table[, 2])), function(arm) {
    rows <- table[table[, 2] %in% c(0, arm), ]
    treated <- as.numeric(rows[, 2] == arm)
    forest <- grf::causal_forest(
      rows[, -(1:2)], rows[, 1], treated, W.hat = mean(treated),
      num.trees = as.integer(request[2]), num.threads = 1, seed = 0
    )
    grf::test_calibration(forest)[2, 4]
  })
  cat(min(1, length(p_values) * min(p_values)), "\n")
  flush(stdout())
}
