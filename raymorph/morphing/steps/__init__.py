"""Steps that belong to no method, and that any method can use.

- `warp`: both photos are warped to their common shape, before they are blended or encoded.
- `detail`: what a generator loses of the photos is added back to what it draws.
- `splice`: the morph's face is set into one of the photos.

An outline is dlib's 68 points on a face, flat as (N, 136). Each point is (x, y), in shares of the master crop's side.
"""
