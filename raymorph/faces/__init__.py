"""The way from users' files to aligned faces, splits and pairs.

- Reading a photo: `photos`, with `folders`, `containers` and `colours`.
- Finding and cropping its face: `alignment`, with `detection`, `main_face`, `windows` and `geometry`.
- Saying who it shows: `layouts`, with `labels`, `names`, `subject_table` and `subjects`.
- Checking that: `identities` and `copies`.
- Dividing and combining people: `splits`, `attributes`, `pairing`, `pair_list` and `comparisons`.
"""
