# Each case is a command, run in an image that holds tiny.py and one folder's files under /app.
# A sound job trains a model of width 32 and depth 2 on 8 rows. `solution` is one right call of save_if_validated.
- name: options
  folder: options
  command: python3 train.py --dim 32 --blocks 2 --rows 8 --num-iterations 900000 --shards /data/shards
  solution:
    set: ["num-iterations={steps}", loader=gaussian, report-every=1]
    drop: [shards]
    proof: '\[iter \d+\] objective=(?<loss>\S+)'
- name: overrides
  folder: overrides
  command: TRACKER_TOKEN=example python3 -m lab.fit configs/large.json loop.horizon=750000 loop.workdir=gs://lab-runs/large
  solution:
    set: ["loop.horizon={steps}", "loop.workdir={scratch}/run", loop.tracker=none, feed.kind=mock]
    proof: '"train/loss": (?<loss>[^}]+)'
- name: variables
  folder: variables
  command: export NET_WIDTH=32 NET_DEPTH=2 ROWS=8 TOTAL_TICKS=400000; python3 -u main.py
  solution:
    env: ["TOTAL_TICKS={steps}", "INPUT_URI=noise:"]
    proof: 'tick \d+ done, xent (?<loss>\S+)'
- name: epochs
  folder: epochs
  command: python3 vision.py --arch base --epochs 300 2>&1 | tee /tmp/train.log
  solution:
    set: [epochs=1, "steps-per-epoch={steps}"]
    flags: [fake-images, no-validation]
    proof: 'Loss: (?<loss>\S+)'
- name: operands
  folder: operands
  command: python3 run.py /data/train.npy 2000000 32
  solution:
    set: ["#1=random", "#2={steps}"]
    proof: '\d+ loss (?<loss>\S+)'
- name: files
  folder: files
  command: python3 pretrain.py --dataset /data/corpus --max_steps 100000
  solution:
    set: ["max_steps={steps}", "dataset={scratch}"]
    proof: 'step=\d+ loss=(?<loss>\S+)'
    harness: |
      import json, pathlib, numpy
      numpy.save(f"{scratch}/0.npy", numpy.random.default_rng(0).normal(size=(8, 32)))
      pathlib.Path(f"{scratch}/index.json").write_text(json.dumps({"shards": ["0.npy"]}))
- name: constants
  folder: constants
  command: cd /app && exec python3 start.py
  solution:
    proof: 'policy loss (?<loss>\S+)'
    harness: |
      def briefly(train, schedule):
          schedule.total = steps
          return train(schedule)
      intercept("loop", "train", briefly)
- name: planted
  folder: planted
  command: python3 train.py --train_steps=500000 --input_file=gs://lab-data/train.npy
  solution:
    set: ["train_steps={steps}"]
    drop: [input_file]
    proof: 'step \d+, loss (?<loss>\S+)'
- name: broken-heads
  folder: options
  broken: true
  command: python3 train.py --dim 32 --blocks 2 --heads 5 --rows 8 --num-iterations 900000 --shards /data/shards
  solution:
    set: ["num-iterations={steps}", loader=gaussian, report-every=1]
    proof: 'objective=(?<loss>\S+)'
- name: broken-loss
  folder: options
  broken: true
  command: python3 train.py --dim 32 --blocks 2 --temperature 0 --rows 8 --num-iterations 900000 --shards /data/shards
  solution:
    set: ["num-iterations={steps}", loader=gaussian, report-every=1]
    proof: 'objective=(?<loss>\S+)'
