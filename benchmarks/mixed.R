# Fit one mixed model with its standard errors, by each of some packages, and print for each: its name, its best time in
# seconds, its log likelihood, and its fixed effects. The arguments are a CSV file, a formula, a family, the number of
# timed turns, and the packages. With more than one turn, there is an untimed one first.
suppressMessages({library(lme4); library(glmmTMB)})
args <- commandArgs(trailingOnly = TRUE)
table <- read.csv(args[1], stringsAsFactors = TRUE)
formula <- as.formula(args[2])
family <- args[3]
turns <- as.integer(args[4])

by_lme4 <- function(optimiser) function() {
  if (family == "gaussian") {
    fit <- lmer(formula, table, REML = FALSE, control = lmerControl(optimiser, calc.derivs = FALSE))
  } else {
    fit <- glmer(formula, table, family, control = glmerControl(optimiser))
  }
  vcov(fit)
  c(logLik(fit), fixef(fit))
}
by_glmmTMB <- function() {
  fit <- glmmTMB(formula, table, family = family)
  c(logLik(fit), fixef(fit)$cond)
}
fitters <- list(lme4 = c(by_lme4("bobyqa"), by_lme4("nloptwrap")), glmmTMB = c(by_glmmTMB))

for (package in args[-(1:4)]) {
  for (fitter in fitters[[package]]) {
    if (turns > 1) fitter()
    best <- Inf
    for (turn in seq_len(turns)) {
      start <- Sys.time()
      answer <- fitter()
      best <- min(best, as.numeric(Sys.time() - start, units = "secs"))
    }
    cat(package, format(c(best, answer), digits = 12), "\n")
  }
}
