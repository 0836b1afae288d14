// One tree as the page knows it, built up from the server's changes.

/** How long a working agent may go without progress before it is pointed out. */
export const SILENT_MS = 60_000

export class Agent {
  /** @type {Agent[]} */
  children = []
  /** When it began each thing that it did. @type {{ at: number, doing: Doing }[]} */
  marks = []
  /** Calls whose result will be a child's ending. */
  awaited = 0
  folded = false
  /** @type {State} */
  state = 'queued'

  /** @param {AgentInfo} info */
  constructor(info) {
    this.info = info
  }

  get isBusy() {
    const doing = this.marks.at(-1)?.doing
    return doing === 'model' || doing === 'tool'
  }

  /** @param {number} at @param {Doing} doing */
  mark(at, doing) {
    if (doing === 'children') this.awaited += 1
    else if (doing === 'model' && this.awaited) this.awaited -= 1
    else if (doing === 'waiting' || doing === 'nothing') this.awaited = 0
    const isWaiting = doing === 'children' || (doing === 'model' && (this.awaited || this.info.kind === 'workflow'))
    if (isWaiting) doing = 'waiting'
    else if (doing === 'model' && this.info.kind === 'command') doing = 'tool'
    if (this.marks.at(-1)?.doing !== doing) this.marks.push({ at, doing })
  }
}

export class Tree {
  /** @type {Map<string, Agent>} */
  agents = new Map()
  /** How many agents were busy from each moment on. @type {{ at: number, busy: number }[]} */
  load = []
  /** When each phase first began. @type {Map<string, number>} */
  phases = new Map()
  /** @type {Map<State, Agent[]>} */
  byState = new Map()
  /** The working agents, the longest silent first. @type {Agent[]} */
  working = []
  seq = 0
  now = 0

  /** @param {TreeInfo} info */
  constructor(info) {
    this.info = info
  }

  get isLive() {
    return this.info.status === 'running' && this.info.owned
  }

  /** Whether more of the log is waiting to be read. */
  get isBehind() {
    return this.seq < this.info.seq
  }

  /** A workflow root's line of progress, such as `Audit, 500/1000, 5 min left`. */
  get pace() {
    const root = this.agents.get(this.info.id)?.info
    return (root?.kind === 'workflow' && root.activity) || ''
  }

  /** How many agents a workflow root has planned and not yet started. */
  get unstarted() {
    const planned = Number([...this.pace.matchAll(/\d+\/(\d+)/g)].at(-1)?.[1] ?? 0)
    return Math.max(0, planned - (this.agents.get(this.info.id)?.children.length ?? 0))
  }

  /** Where the timeline ends. */
  get end() {
    return this.isLive ? this.now : this.info.updated_at
  }

  /** @param {Changes} changes */
  apply({ tree, seq, now, agents, marks, phases }) {
    Object.assign(this, { info: tree, seq, now })
    for (const info of agents) {
      // A workflow's line of progress has a bar that is drawn for a terminal.
      info.activity &&= info.activity.replace(/[█░]+ ?/, '')
      const agent = this.agents.get(info.id) ?? new Agent(info)
      if (!this.agents.has(info.id)) this.agents.get(info.parent ?? '')?.children.push(agent)
      this.agents.set(info.id, Object.assign(agent, { info }))
    }
    for (const [id, at, doing] of marks) {
      const agent = this.agents.get(id)
      if (!agent) continue
      const before = Number(agent.isBusy)
      agent.mark(at, doing)
      const change = Number(agent.isBusy) - before
      if (change) this.load.push({ at, busy: (this.load.at(-1)?.busy ?? 0) + change })
    }
    for (const [at, title] of phases) if (!this.phases.has(title)) this.phases.set(title, at)

    this.byState = Map.groupBy(this.agents.values(), agent => (agent.state = this.#state(agent.info)))
    this.working = [...this.those('working'), ...this.those('silent')]
    this.working.sort((one, other) => one.info.active_at - other.info.active_at)
  }

  /** @param {State} state */
  those(state) {
    return this.byState.get(state) ?? []
  }

  /** @param {AgentInfo} info @returns {State} */
  #state({ status, stop_reason, approval, hold, kind, active_at }) {
    if (status === 'ready' && stop_reason === 'aborted') return 'stopped'
    if (status === 'ready') return (stop_reason ?? 'completed') === 'completed' ? 'done' : 'failed'
    if (approval) return 'approval'
    if (!this.isLive) return 'paused'
    if (status === 'idle' || kind === 'workflow') return 'waiting'
    if (hold === 'queued') return 'queued'
    return this.now - active_at > SILENT_MS ? 'silent' : 'working'
  }

  /**
   * The agents in pre-order: those that `matches`, or without it all that are not folded away.
   * @param {(agent: Agent) => boolean} [matches]
   */
  rows(matches) {
    /** @type {Agent[]} */
    const rows = []
    const visit = (/** @type {Agent | undefined} */ agent) => {
      if (!agent) return
      if (matches?.(agent) ?? true) rows.push(agent)
      if (matches || !agent.folded) agent.children.forEach(visit)
    }
    visit(this.agents.get(this.info.id))
    return rows
  }
}
