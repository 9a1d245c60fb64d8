# Later files win. Every default lives in a dataclass; these files hold only what differs from it.
defaults:
  - _self_
  - method: ARM
  - recipe: fast
  - optional tuned: ${method}_${recipe}
