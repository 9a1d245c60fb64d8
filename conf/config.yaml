# Later files win. Every default lives in a dataclass; these files hold only what differs from it.
defaults:
  - _self_
  - recipe: fast
  - optional tuned: ARM_fast  # <method>_<recipe>
