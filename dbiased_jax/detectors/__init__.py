"""From photos to boxes, class scores and features. `loading.load_detector` is the way in."""
