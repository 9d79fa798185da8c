"""The judge, in five stages: `prepare`, `cut`, `plan`, `run` and `decide`.

A pass means exactly the goals of the plan. They are open until something closes them, so whatever is skipped, cut
short or broken can only leave a rewrite "not verified". `propose` holds the searches that merely suggest inputs. They
may be clever, wrong or absent, and no stage imports them.
"""
