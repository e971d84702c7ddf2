"""How much a caller may ask for. docs/rest.md states the same figures."""

REQUEST_BYTES = 32 * 2**20
SNAPSHOT_BYTES = 8 * 2**30
PROBLEMS_A_JOB = 20_000
QUEUED_TASKS = 100_000
BUDGET_S = 86_400
PRUNED_DAYS = 36_500
PAGE = 500
# A key is indexed, and PostgreSQL's index entries stop at 2,704 bytes.
KEY_CHARACTERS = 2000
# Tuning holds this many sets of a problem's tensors at once, and one more of a deterministic one.
TENSOR_COPIES = 4
