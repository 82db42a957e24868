"""One synthetic patient from first visit to outcome, as in docs/one-patient.md.

Run it in the directory that `ivfkit demo --examples` creates.
"""

import ivfkit

scores = ivfkit.scorecard("patients.csv")
counselling = ivfkit.counsel("patients.csv")
print(f"Scorecard {scores[0].grade}; chance of a live birth {counselling[0].live_birth:.0%}")

events = ivfkit.annotate("slide", interval=15, start=1)
proposed = ivfkit.grade("images", pictures=True)

ranked = ivfkit.rank(proposed, events, "embryos.csv", "pgt.csv")
ivfkit.save(ranked, "cohort.pdf")
print(f"First choice: {ranked[0].embryo}. {ranked[0].reason}")

advice = ivfkit.transfer("patients.csv", ranking=ranked)
print(f"Twins: {advice[0].one.multiple:.1%} with one embryo, {advice[0].two.multiple:.0%} with two")

predicted = ivfkit.counsel("cycles.xlsx")
validation = ivfkit.validate("cycles.xlsx", "live_birth", "live_birth", scores=predicted)
print(f"On the synthetic clinic's cycles the AUC is {validation.auc:.2f}")
