// One agent's log as it grows, the reply that is streaming in, and the controls for that agent.

import { act, events, post } from './api.js'
import { count, fields, find, make, plural, reconcile, write } from './dom.js'

/** @import { Agent, Tree } from './model.js' */
/** @typedef {{ message: string, steer: boolean }} Letter */

/** Older items leave the page; `rookery log` prints them all. */
const MOST_ITEMS = 2000
const FIRST_ITEMS = 200
/** A longer text shows its start until it is asked for. */
const LONG_TEXT = 4000
const log = find('#log')
const draft = find('#draft')
const waiting = find('#unread')
const scroll = find('#scroll')
const form = find('#compose', HTMLFormElement)
const field = find('#compose textarea', HTMLTextAreaElement)

/** What was typed to each agent and not yet sent. @type {Map<string, string>} */
const unsent = new Map()
/** Unread messages from this page, by agent and id. The log has one only once it is read. @type {Map<string, Map<string, Letter>>} */
const sent = new Map()

const clock = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium', timeStyle: 'medium' })

/** @type {Transcript | undefined} */
let shown
let followsEnd = true
scroll.onscroll = () => (followsEnd = scroll.scrollHeight - scroll.scrollTop - scroll.clientHeight < 40)

/** @param {string} text @param {'p' | 'pre'} [tag] */
function prose(text, tag = 'p') {
  if (text.length <= LONG_TEXT) return make(tag, {}, text)
  const more = make('button', { onclick: () => (element.textContent = text) }, `Show all ${count(text.length)} characters`)
  const element = make(tag, {}, text.slice(0, LONG_TEXT), '… ', more)
  return element
}

/** @param {string} className @param {string} heading @param {Node[]} body */
function item(className, heading, ...body) {
  return make('li', { className }, ...(heading ? [make('h3', {}, heading)] : []), ...body)
}

/** @param {string} name @param {string} hint @param {Node} body */
function folded(name, hint, body) {
  return make('details', {}, make('summary', {}, make('b', {}, name), make('span', {}, hint.slice(0, 200))), body)
}

/** The agent that sent a piece of mail, if a child or a job did. @param {Mail['from']} from */
const sender = from => (typeof from === 'string' ? null : Object.values(from)[0])

export class Transcript {
  /** The last entry shown. */
  seq = 0
  /** The entry that ended the latest reply. Deltas from before it are in that reply. */
  replied = 0
  /** @type {{ after: number, text: string }[]} */
  deltas = []
  /** Calls that have no result yet. @type {Map<string, HTMLElement>} */
  calls = new Map()
  /** The ids of the operator's messages in the log. @type {Set<string>} */
  read = new Set()
  /** The open stream. @type {AbortController | undefined} */
  stream
  /** How far the tree had come when the stream last ended with it. */
  endedAt = -1
  /** Items for the next frame. @type {HTMLElement[]} */
  unpainted = []
  frame = 0

  /** @param {Tree} tree @param {Agent} agent */
  constructor(tree, agent) {
    this.tree = tree
    this.agent = agent
    shown = this
    followsEnd = true
    log.replaceChildren()
    log.classList.remove('cut')
    draft.replaceChildren()
    waiting.replaceChildren()
    const { id, label } = agent.info
    form.reset()
    field.value = unsent.get(id) ?? ''
    field.oninput = () => unsent.set(id, field.value)
    find('#interrupt').onclick = event => act(event, () => post(`agents/${id}/interrupt`))
    find('#stop-agent').onclick = event =>
      act(event, () => confirm(`Stop “${label}” and all beneath it?`) && post(`agents/${id}/stop`))
    form.onsubmit = event => act(event, () => this.#send())
  }

  async #send() {
    const { id } = this.agent.info
    const letter = { message: field.value, steer: new FormData(form).has('steer') }
    const { message } = await (await post(`agents/${id}/send`, letter)).json()
    sent.set(id, (sent.get(id) ?? new Map()).set(String(message), letter))
    if (unsent.get(id) === letter.message) unsent.delete(id)
    // Another agent may have been chosen meanwhile.
    if (shown !== this) return
    if (!unsent.has(id)) form.reset()
    followsEnd = true
    this.#paint()
  }

  /** Shows how the agent stands, and opens its stream if there may be more to read. */
  render() {
    const { id, label, kind, provider, activity, steps, status, continuable, parent } = this.agent.info
    write(find('#agent-title'), label)
    const detail = kind === 'agent' ? plural(steps, 'step') : ((kind === 'workflow' && activity) || provider)
    write(find('#agent-about'), `${id} · ${detail}`)
    find('#interrupt').hidden = status === 'ready' || !this.tree.isLive
    find('#stop-agent').hidden = status === 'ready' || !parent
    // The operator can also reach a one-shot agent, such as a map's row, if Rookery runs its loop.
    form.hidden = !continuable && kind !== 'agent'
    find('#compose label').hidden = kind === 'external'
    if (this.unpainted.length) this.frame ||= requestAnimationFrame(() => this.#paint())
    if (!this.stream && !document.hidden && this.endedAt < this.tree.seq) this.#follow()
  }

  close() {
    this.stream?.abort()
    cancelAnimationFrame(this.frame)
    this.frame = 0
  }

  async #follow() {
    const { signal } = (this.stream = new AbortController())
    const treeSeq = this.tree.seq
    this.deltas = []
    this.#paint()
    try {
      for await (const { name, data } of events(`agents/${this.agent.info.id}/events?after=${this.seq}`, signal)) {
        if (name === 'delta') this.deltas.push(data)
        else if (name === 'void') this.deltas = []
        else if (name === 'end') this.endedAt = treeSeq
        else await this.#add(data, signal)
        this.frame ||= requestAnimationFrame(() => this.#paint())
      }
    } catch (error) {
      // The next render opens it again, from the last entry shown.
      if (!signal.aborted) console.warn(error)
    }
    this.stream = undefined
  }

  #paint() {
    this.frame = 0
    this.deltas = this.deltas.filter(delta => delta.after >= this.replied)
    write(draft, this.deltas.map(delta => delta.text).join(''))
    // While a large tree loads, a long log's items would be laid out only to leave again.
    const isPassing = this.tree.isBehind && log.childElementCount + this.unpainted.length > FIRST_ITEMS
    if (!isPassing) this.#append()
    const unread = sent.get(this.agent.info.id) ?? new Map()
    for (const id of unread.keys()) if (this.read.has(id)) unread.delete(id)
    reconcile(waiting, unread, ({ message, steer }) =>
      item('mail', steer ? 'Sent. It is read at the next step' : 'Sent. It waits for a turn of its own', prose(message)))
    if (followsEnd) scroll.scrollTop = scroll.scrollHeight
  }

  #append() {
    const fresh = this.unpainted.splice(0)
    if (log.childElementCount + fresh.length > MOST_ITEMS) log.classList.add('cut')
    log.append(...fresh.slice(-MOST_ITEMS))
    for (let over = log.childElementCount - MOST_ITEMS; over > 0; over--) log.firstElementChild?.remove()
  }

  /** @param {Logged} logged @param {AbortSignal} signal */
  async #add({ seq, at, entry }, signal) {
    // The stream can run ahead of the tree, which has the labels of the agents that an entry names.
    const isUnknown = (/** @type {string | null} */ id) => id && !this.tree.agents.has(id)
    const named = 'mail' in entry ? entry.mail.map(({ from }) => sender(from)) : 'outcome' in entry ? [entry.child] : []
    while (named.some(isUnknown)) {
      await new Promise(resolve => setTimeout(resolve, 100))
      signal.throwIfAborted()
    }
    this.seq = seq
    if (entry.type === 'model/reply' || entry.type === 'turn/end') this.replied = seq
    for (const element of this.#items(entry)) this.unpainted.push(Object.assign(element, { title: clock.format(at) }))
  }

  /** @param {string | null} id */
  #name(id) {
    return this.tree.agents.get(id ?? '')?.info.label ?? id ?? 'the runtime'
  }

  /** @param {Entry} entry @returns {HTMLElement[]} */
  #items(entry) {
    switch (entry.type) {
      case 'turn/start':
      case 'turn/input':
        return entry.mail.map(({ seq, from, kind, status, text }) => {
          if (from === 'operator') this.read.add(String(seq))
          if (this.agent.info.kind === 'workflow') return item('call', '', folded('input', '', prose(text, 'pre')))
          const who = typeof from === 'string' ? from : this.#name(sender(from))
          const own = status ? [make('small', {}, status)] : []
          return item(`mail ${kind}-mail`, `${kind} from ${who}`, ...own, prose(text))
        })
      case 'model/reply': {
        let index = 0
        return entry.reply.blocks.flatMap(block => {
          if (block.type === 'text') return block.text.trim() ? [item('reply', '', prose(block.text))] : []
          if (block.type !== 'call') return []
          const hint = Object.values(JSON.parse(block.arguments)).find(value => typeof value === 'string')
          const call = folded(block.name, hint ?? '', fields(block.arguments))
          this.calls.set(`${entry.step}.${index++}`, call)
          return [item('call', '', Object.assign(call, { className: 'open-call' }))]
        })
      }
      case 'tool/result': {
        const key = `${entry.call.step}.${entry.call.index}`
        const call = this.calls.get(key)
        this.calls.delete(key)
        call?.append(prose(entry.text, 'pre'))
        if (call) call.className = entry.is_error ? 'failed-call' : 'ended-call'
        return []
      }
      case 'turn/end':
        for (const call of this.calls.values()) call.className = 'cut-call'
        if (entry.stop_reason !== 'completed') {
          return [item('failure', entry.stop_reason, prose([entry.error, entry.text].filter(Boolean).join('\n\n')))]
        }
        if (entry.value !== undefined) return [item('result', 'result', prose(JSON.stringify(entry.value, null, 2), 'pre'))]
        // An external agent logs no replies, so its answer is here alone.
        return this.agent.info.kind === 'external' && entry.text ? [item('reply', '', prose(entry.text))] : []
      case 'workflow/agent-end': {
        const { stop_reason, error = '', text = '', value } = entry.outcome
        const name = this.#name(entry.child)
        if (stop_reason !== 'completed') return [item('failure', `${name}: ${stop_reason}`, prose(error))]
        const answer = value === undefined ? text : JSON.stringify(value, null, 2)
        return [item('call', '', folded(name, answer, prose(answer, 'pre')))]
      }
      case 'model/compaction':
        return [item('call', '', folded('compacted', entry.summary, prose(entry.summary, 'pre')))]
      case 'workflow/phase':
        return [item('phase', entry.title)]
      case 'turn/reminder':
      case 'note':
        return [item('note', '', prose(entry.text))]
      case 'job/output':
        return [item('output', '', prose(entry.text, 'pre'))]
      case 'tree/status':
        return entry.pause ? [item('note', 'paused', prose(entry.pause.message))] : []
      default:
        return []
    }
  }
}
