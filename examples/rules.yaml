# Made-up rules for `caselore revise`. docs/guides/curation.md lists the fields.
- name: misleading
  action: retire
  when: {unhelpful: {gte: 3}, helpful_rate: {lt: 0.25}}
