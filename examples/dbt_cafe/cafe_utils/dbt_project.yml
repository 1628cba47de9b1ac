name: cafe_utils
