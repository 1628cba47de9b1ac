packages:
  - local: cafe_utils
