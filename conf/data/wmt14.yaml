# The paper's corpus. It validates on newstest2013 and tests on newstest2014.
name: wmt14
id: wmt/wmt14
config: de-en
source: en
target: de
vocab_size: 37000
