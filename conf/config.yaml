# Later files win. Every default lives in a dataclass; these files hold only what differs from it.
defaults:
  - _self_
  - optional method: ARM  # A method from outside the package has no file here.
  - recipe: fast
  - optional tuned: ${method}_${recipe}
