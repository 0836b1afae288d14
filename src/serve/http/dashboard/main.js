// The address says what is open: #/TREE or #/TREE/AGENT.

import { Refusal, act, get, poll, post, remove, takeToken } from './api.js'
import { find } from './dom.js'
import { markCurrent, watchTrees } from './forest.js'
import { renderGlance } from './glance.js'
import { Tree } from './model.js'
import { Roster } from './roster.js'
import { Transcript } from './transcript.js'

/** Progress logs no entry, so agents are asked after by name: this many of the longest silent. */
const QUIETEST = 40
const MOST_WATCHED = 200

const address = () => /^#\/(\w+)(?:\/(\w+))?$/.exec(location.hash)?.slice(1) ?? []

/** The open tree. */
class Page {
  closing = new AbortController()
  /** @type {Roster | undefined} */
  roster
  /** @type {Transcript | undefined} */
  transcript

  /** @param {string} id */
  constructor(id) {
    this.id = id
    find('#resume').onclick = event => act(event, () => this.#resume())
    find('#stop-tree').onclick = event => act(event, () => confirm('Stop every agent of this tree?') && post(`agents/${id}/stop`))
    find('#delete').onclick = event => act(event, () => confirm('Delete this tree for good?') && remove(`trees/${id}`))
    poll(() => this.#refresh(), this.closing.signal)
  }

  /** A spent budget would pause the tree again at once, so it asks for a larger one. */
  #resume() {
    const { cause, message = '' } = this.roster?.tree.info.pause ?? {}
    const limit = cause === 'budget' && /max_tokens|max_cost_usd/.exec(message)?.[0]
    if (!limit) return post(`trees/${this.id}/resume`)
    const amount = prompt(`${message}\n\nThe new ${limit}:`)?.trim()
    // What is no plain number goes as it is, for the server to refuse. `1,500` could mean two things.
    return amount && post(`trees/${this.id}/resume`, { limits: { [limit]: /^\d+(\.\d+)?$/.test(amount) ? Number(amount) : amount } })
  }

  async #refresh() {
    const { tree: known, inView = [] } = this.roster ?? {}
    const unended = [...inView, ...(known?.working.slice(0, QUIETEST) ?? [])].filter(agent => agent.info.status !== 'ready')
    const watch = [...new Set(unended)].slice(0, MOST_WATCHED).map(agent => agent.info.id)
    /** @type {Changes} */
    const changes = await get(`trees/${this.id}/changes?after=${known?.seq ?? 0}&watch=${watch}`, this.closing.signal).catch(error => {
      if (error instanceof Refusal && error.status === 404) location.replace('#')
      throw error
    })
    const roster = (this.roster ??= new Roster(new Tree(changes.tree)))
    roster.tree.apply(changes)
    find('#tree').hidden = false
    renderGlance(roster.tree)
    roster.render()
    this.showAgent()
    return roster.tree.isBehind ? 0 : roster.tree.isLive ? 500 : 2000
  }

  showAgent() {
    const { roster } = this
    const agent = roster?.tree.agents.get(address()[1] ?? this.id)
    if (roster && agent && agent !== this.transcript?.agent) {
      this.transcript?.close()
      this.transcript = new Transcript(roster.tree, agent)
      roster.reveal(agent.info.id)
    }
    this.transcript?.render()
  }

  close() {
    this.closing.abort()
    this.transcript?.close()
    find('#tree').hidden = true
    document.title = 'Rookery'
  }
}

/** @type {Page | undefined} */
let page

function route() {
  takeToken()
  const [id] = address()
  if (id !== page?.id) {
    page?.close()
    page = id ? new Page(id) : undefined
  }
  page?.showAgent()
  markCurrent()
}

addEventListener('hashchange', route)
// A browser allows a server six connections, so a tab out of view gives its stream up.
document.addEventListener('visibilitychange', () => document.hidden && page?.transcript?.close())

addEventListener('keydown', event => {
  const { key, target, ctrlKey, metaKey, altKey } = event
  const isField = target instanceof HTMLTextAreaElement || target instanceof HTMLInputElement
  if (isField && key === 'Enter' && (ctrlKey || metaKey)) target.form?.requestSubmit()
  if (document.querySelector('dialog[open]') || ctrlKey || metaKey || altKey) return
  const place = isField ? { Escape: '#grid' }[key] : { n: '#new', '/': '#filter', a: '#grid', m: '#compose textarea' }[key]
  if (!place) return
  event.preventDefault()
  find(place).focus()
  if (key === 'n') find(place).click()
})

route()
watchTrees()
