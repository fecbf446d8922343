question: Which positional encoding still copies sequences longer than any it was trained on?
base: [data=copy, model=micro, model.dropout=0.0, batch_tokens=1024, trainer.max_steps=1200, search.beam=1, "diagnostics=[length]"]
baseline: sinusoidal
seeds: [1, 2, 3, 4, 5]
arms:
  sinusoidal: [positions=sinusoidal]
  learned: [positions=learned]
  none: [positions=none]
  rotary: [positions=rotary]
  alibi: [positions=alibi]
  relative: [positions=relative]
