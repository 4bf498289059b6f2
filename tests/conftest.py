import os

# The verifier then runs after every pass, here and in the processes that tests start.
os.environ["TENLOOM_VERIFY"] = "1"
